// The tests of one server take turns, since each reads what the others write to its log.
import { testMigrations } from './migrations.js';
import { testServer } from './server.js';
import { testTransactions } from './transactions.js';
import { testValues } from './values.js';

for (const defineTests of [testValues, testServer, testMigrations, testTransactions]) defineTests('mariadb');
