from ibspark.cli.main import main

main()
