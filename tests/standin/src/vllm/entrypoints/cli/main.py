import platform
import sys

import torch

from vllm import __version__


def main():
    argv = sys.argv[1:]
    if argv[:1] == ["serve"]:
        from vllm.entrypoints.server import serve

        serve(argv[1:])
    elif argv[:2] == ["bench", "serve"]:
        from vllm.benchmarks.serve import bench

        bench(argv[2:])
    elif argv[:2] == ["bench", "throughput"]:
        from vllm.benchmarks import throughput

        throughput.bench(argv[2:])
    elif argv == ["collect-env"]:
        print("Collecting environment information...")
        print(f"PyTorch version              : {torch.__version__}")
        print(f"Python version               : {platform.python_version()}")
        print(f"vLLM Version                 : {__version__} (stand-in)")
    elif argv in (["--version"], ["-v"]):
        print(__version__)
    else:
        raise SystemExit(f"the stand-in has no command {argv}")


if __name__ == "__main__":
    main()
