// A MySQL whose binary log has whole rows, with their columns' names. It keeps every commit when it is killed.
import { startWith } from './mysql.mjs';

export { install } from './mysql.mjs';

const SETTINGS = [
  '--gtid-mode=ON',
  '--enforce-gtid-consistency=ON',
  '--binlog-row-metadata=FULL',
  '--sync-binlog=1',
  '--innodb-flush-log-at-trx-commit=1',
  '--general-log=OFF',
];

export const start = (folder) => startWith(SETTINGS, folder);
