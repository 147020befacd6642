from turnlog.cli.main import main

main()
