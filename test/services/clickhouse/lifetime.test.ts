import { testLifetime } from '../../lifetime/all.js';
import { destination } from './target.mjs';

testLifetime({ destination, merges: true });
