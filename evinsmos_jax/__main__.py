"""`python -m evinsmos_jax` is the `evinsmos` command."""

from evinsmos_jax.cli import main

if __name__ == "__main__":
    main()
