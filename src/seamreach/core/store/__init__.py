"""What must outlast the process, behind one interface for every database."""

from seamreach.core.store.interface import Alone, CommitInDoubt, Row, Statement, Store, StoreError, Transaction

__all__ = ["Alone", "CommitInDoubt", "Row", "Statement", "Store", "StoreError", "Transaction"]
