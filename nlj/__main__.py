from nlj.cli import main

main()
