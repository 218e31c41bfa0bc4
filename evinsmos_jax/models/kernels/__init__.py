"""Operations in the form that each backend runs fastest. Each gives what the plain form gives."""
