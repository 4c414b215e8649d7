"""What must outlast the process, behind one interface for every database."""

from seamreach.store.interface import CommitInDoubt, Row, Statement, Store, StoreError, Transaction

__all__ = ["CommitInDoubt", "Row", "Statement", "Store", "StoreError", "Transaction"]
