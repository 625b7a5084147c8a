"""The routes, in one module for each resource. Each route calls the client in one of the executors.

A route's docstring is its description in the OpenAPI document.
"""
