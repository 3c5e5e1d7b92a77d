// A MariaDB whose binary log has whole rows, with their columns' names. InnoDB keeps every commit when it is killed.
import { startWith } from './mariadb.mjs';

export { install } from './mariadb.mjs';

const LOG = ['--log-bin=binlog', '--binlog-format=ROW', '--binlog-row-metadata=FULL'];

export const start = (folder) =>
  startWith([...LOG, '--innodb-flush-log-at-trx-commit=2', '--max-allowed-packet=64M', '--general-log=OFF'], folder);
