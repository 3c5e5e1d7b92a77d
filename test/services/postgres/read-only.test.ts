import { testReadOnlyQueries } from '../../support/read-only.js';
import { destination } from './target.mjs';

testReadOnlyQueries(destination);
