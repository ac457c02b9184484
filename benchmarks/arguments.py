"""What the benchmarks' command lines share."""

import argparse


def parser_for(module: str, description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        f"python -m {module}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)
