"""PostgreSQL holds all state. This package has its tables, migrations, views, SQL functions and every query.

Each subpackage imports only those after it: `queue` (jobs and batches), `catalog` (collections, images and contents),
`index` (models and vectors).
"""
