// A MySQL whose binary log has whole rows, with their columns' names. InnoDB keeps every commit when it is killed.
import { startWith } from './mysql.mjs';

export { install } from './mysql.mjs';

const SETTINGS = [
  '--gtid-mode=ON',
  '--enforce-gtid-consistency=ON',
  '--binlog-row-metadata=FULL',
  '--innodb-flush-log-at-trx-commit=2',
  '--general-log=OFF',
];

export const start = (folder) => startWith(SETTINGS, folder);
