"""The entry point of `stam-bench`, where what the user can put right ends in a message, not a traceback."""

import io
import sys

from stam_bench.errors import BenchError


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a stream that cannot show β must not cost the report
    try:
        from stam_bench.command.cli import app

        app(prog_name="stam-bench")
    except ModuleNotFoundError as error:
        sys.exit(f"stam-bench: {error}. The bench needs its extra: install stam-jax[bench].")
    except (BenchError, OSError) as error:
        sys.exit(f"stam-bench: {error}")


if __name__ == "__main__":
    main()
