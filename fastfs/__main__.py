from fastfs.cli import main

main()
