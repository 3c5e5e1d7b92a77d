import { testCatalog, testKeySets, type Target } from '../../support/key-sets.js';
import { session } from './support.js';
import { destination } from './target.mjs';

const openTarget = (): Target => ({
  destination: destination(),
  dropTable: async (dataset, table) => (await session())(`DROP TABLE ${dataset}.${table}`),
});

testKeySets(openTarget);
testCatalog(openTarget);
