from flambeau.commands.nllb.serve import main

if __name__ == "__main__":
    main()
