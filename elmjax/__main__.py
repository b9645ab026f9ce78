from elmjax.cli.main import main

main()
