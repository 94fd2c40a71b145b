from onceward.cli import main

main()
