import sys

from benchmarks.speed import main

if __name__ == "__main__":
    main(sys.argv[1:])
