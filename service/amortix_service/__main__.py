from amortix_service.cli import main

main()
