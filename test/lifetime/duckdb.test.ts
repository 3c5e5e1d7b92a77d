import { duckdb } from 'millrace';
import { testLifetime } from './all.js';
import { ROUTES } from './support.js';

testLifetime({ destination: () => duckdb(':memory:'), merges: true }, Object.keys(ROUTES));
