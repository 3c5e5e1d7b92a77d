// The destinations under the crash tests. Each keeps a test's data at a place named by a folder, and gives:
//   destination(folder)    the destination there
//   save(folder)           copies its data, and gives a function that puts the copy back
//   commitSteps            the moments inside its commit, each with whether the load stands by then
//   onCommitStep(notify)   in the child: calls `notify` at each of those moments
import { DuckDBConnection } from '@duckdb/node-api';
import { duckdb } from 'millrace';
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

export const targets = {
  duckdb: {
    destination: (folder) => duckdb(join(folder, 'crash.duckdb')),
    save: async (folder) => {
      const copies = ['crash.duckdb', 'crash.duckdb.wal'].map((name) => join(folder, name)).map((path) => [path, existsSync(path) && readFileSync(path)]);
      return async () => copies.forEach(([path, bytes]) => (bytes ? writeFileSync(path, bytes) : rmSync(path, { force: true })));
    },
    commitSteps: { 'between two tables': false, 'just before COMMIT': false, 'just after COMMIT': true },
    onCommitStep(notify) {
      const run = Reflect.get(DuckDBConnection.prototype, 'run');
      DuckDBConnection.prototype.run = async function (sql, ...rest) {
        if (/^INSERT INTO \S+"orders__items"/.test(sql)) notify('between two tables');
        if (sql === 'COMMIT') notify('just before COMMIT');
        const result = await run.call(this, sql, ...rest);
        if (sql === 'COMMIT') notify('just after COMMIT');
        return result;
      };
    },
  },
};
