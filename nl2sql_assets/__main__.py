"""python -m nl2sql_assets"""

from nl2sql_assets.cli.main import main

if __name__ == "__main__":
    main()
