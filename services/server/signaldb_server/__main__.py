from signaldb_server.main import main

main()
