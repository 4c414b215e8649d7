"""What must outlast the process, behind one interface for every database."""

from seamreach.store.interface import Row, Statement, Store, StoreError, Transaction

__all__ = ["Row", "Statement", "Store", "StoreError", "Transaction"]
