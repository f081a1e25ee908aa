from edge_cl.cli.main import main

if __name__ == "__main__":
    main()
