import { expect, test } from 'vitest';
import { readDataFileFooter } from './parquet.js';

test('a file that is cut short is named', async () => {
  await expect(readDataFileFooter({ size: 4, open: () => [Buffer.from('PAR1')] }, 's3://b/f')).rejects.toThrow(
    's3://b/f cannot be read as Parquet',
  );
});
