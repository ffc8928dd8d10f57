"""`python -m bench` in a checkout is `stam-bench`."""

from stam_bench.__main__ import main

main()
