import { checkOptions, oneOf, PARTITION_TRANSFORMS, rules, type Destination } from '@millrace/core';
import { CREDENTIALS_RULE, isTransient, openStore, type Credentials } from '@millrace/storage';
import { stepwiseDestination } from '@millrace/connector';
import { FORMATS } from './formats.js';
import { DatasetLayout } from './layout.js';

export interface FilesOptions {
  /** A folder, or a URL such as `s3://bucket/lake`. Each dataset is a folder in it. */
  bucketUrl: string;
  /** The format of the files that are written from now on. Default `'parquet'`. */
  format?: 'parquet' | 'jsonl' | 'csv';
  /** Credentials for the bucket, as for `filesystem()`. */
  credentials?: Credentials;
}

/** Tables as Parquet, JSONL or CSV files, in a folder or a bucket. It can append and replace. */
export function files(options: FilesOptions): Destination {
  checkOptions(
    'files()',
    options,
    { bucketUrl: rules.text, format: oneOf(...FORMATS), credentials: CREDENTIALS_RULE },
    ['bucketUrl'],
  );
  const { bucketUrl, format = 'parquet', credentials } = options;
  const store = openStore(bucketUrl, credentials);
  return stepwiseDestination({
    id: `files:${store.location}`,
    abilities: {
      maxNameBytes: 255,
      widensIntegers: true,
      dispositions: ['append', 'replace'],
      commitsTogether: false,
      partitionTransforms: PARTITION_TRANSFORMS,
    },
    isTransient,
    async open(connection, records) {
      const [{ storeJournal }, { openFileTables }] = await Promise.all([
        import('@millrace/connector/stepwise/stores'),
        import('./tables.js'),
      ]);
      const layout = new DatasetLayout(connection.dataset);
      return {
        journal: storeJournal(store, layout.journal),
        tables: openFileTables({ store, layout }, format, connection, records),
      };
    },
  });
}
