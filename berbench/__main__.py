from berbench.cli import main

main()
