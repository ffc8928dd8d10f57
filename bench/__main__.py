"""`python -m bench` in a checkout is `stam-bench`."""

from stam_bench.__main__ import main

if __name__ == "__main__":
    main()
