from compogen.cli.main import main

main()
