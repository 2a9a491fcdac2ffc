from onnxtrt_debug.cli import main

main()
