"""One converter for each published benchmark: `python -m data_prep.NAME --raw=DIR --out=DIR`."""
