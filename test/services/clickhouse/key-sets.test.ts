import { testCatalog, testKeySets, type Target } from '../../support/key-sets.js';
import { dataset } from './support.js';
import { destination } from './target.mjs';

const openTarget = (): Target => ({
  destination: destination(),
  dropTable: (name, table) => dataset({}, name).sql(`DROP TABLE DB.${table}`),
});

testKeySets(openTarget);
testCatalog(openTarget);
