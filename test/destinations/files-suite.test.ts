import { describe } from 'vitest';
import { testDestination } from '../support/destinations.js';

describe('Parquet', () => testDestination(new URL('files-target.mjs', import.meta.url), /./, { step: 6 }));
for (const format of ['jsonl', 'csv'])
  describe(format, () =>
    testDestination(new URL(`files-target.mjs?format=${format}`, import.meta.url), /^values/i, { step: 3 }),
  );
