from kbfleet.cli import main

main()
