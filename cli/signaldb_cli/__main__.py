from signaldb_cli.main import main

main()
