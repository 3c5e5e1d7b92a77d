import { sqlDatabase, type SqlDatabase } from 'millrace';

export function databaseChanges(url: string): SqlDatabase {
  return sqlDatabase({
    url,
    // A snapshot the first time, and from then on the server's log.
    changes: true,
    // Without `tables`, every table of the schema loads. To choose:
    // tables: { orders: {}, customers: { deletes: 'mark', excludeColumns: ['password_hash'] } },
  });
}
