import { destination } from '../destinations/files-target.mjs';
import { testLifetime } from './all.js';

testLifetime({ destination, merges: false });
