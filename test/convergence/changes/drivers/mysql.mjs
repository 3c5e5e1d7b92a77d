import { defineDriver } from '../binlog-driver.mjs';

export const { servers, total, restart, source, create, connect, readTruth, drop } = defineDriver('mysql-binlog');
