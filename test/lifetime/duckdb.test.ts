import { duckdb } from 'millrace';
import { quickOrFull } from '../support/sweeps.js';
import { testLifetime } from './all.js';
import { ROUTES } from './support.js';

testLifetime({ destination: () => duckdb(':memory:'), merges: true }, quickOrFull(['rows'], Object.keys(ROUTES)));
