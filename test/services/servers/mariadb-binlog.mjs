// A MariaDB whose binary log has whole rows, with their columns' names. It keeps every commit when it is killed.
import { startWith } from './mariadb.mjs';

export { install } from './mariadb.mjs';

const LOG = ['--log-bin=binlog', '--binlog-format=ROW', '--binlog-row-metadata=FULL'];
const DURABLE = ['--sync-binlog=1', '--innodb-flush-log-at-trx-commit=1'];

export const start = (folder) =>
  startWith([...LOG, ...DURABLE, '--max-allowed-packet=64M', '--general-log=OFF'], folder);
