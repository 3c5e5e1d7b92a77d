import { mongodb, type Mongodb } from 'millrace';

export function shopDatabase(url: string): Mongodb {
  return mongodb({
    url,
    // The first run loads every document, and later ones each insert, update and delete.
    // Without this, each run replaces the tables, and a standalone server will do.
    changes: true,
    // Without `collections`, every collection of the database loads. To choose, and to give options:
    // collections: { orders: { filter: { status: { $ne: 'draft' } } }, customers: { mask: { phone: null } } },
  });
}
