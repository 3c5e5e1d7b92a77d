import { DUCKDB_TEXT_HASH_SQL } from '@millrace/columnar';
import { PARTITION_TRANSFORMS, WRITE_DISPOSITIONS, type Destination } from '@millrace/core';
import { isTransient } from '@millrace/storage';
import { stepwiseDestination } from '@millrace/connector';
import { FalseNotFoundError } from './catalog/absence.js';
import { RestCatalog } from './catalog/catalog.js';
import { CatalogError } from './catalog/http.js';
import { Stores } from './catalog/table-files.js';
import { checkIcebergOptions, type IcebergOptions } from './options.js';

export type { IcebergOptions, SigV4Options } from './options.js';

/**
 * Apache Iceberg tables of format version 2, through a REST catalog. The dataset is the namespace. It needs the package
 * `avsc`, and the SDK of the store.
 */
export function iceberg(options: IcebergOptions): Destination {
  checkIcebergOptions(options);
  const catalog = new RestCatalog(options);
  const stores = new Stores(catalog);
  const warehouseSuffix = options.warehouse === undefined ? '' : `#${options.warehouse}`;
  return stepwiseDestination({
    id: `iceberg:${catalog.root}${warehouseSuffix}`,
    abilities: {
      maxNameBytes: 255,
      widensIntegers: true,
      dispositions: WRITE_DISPOSITIONS,
      commitsTogether: false,
      matchesKeySets: true,
      keepsVersions: true,
      textHashSql: DUCKDB_TEXT_HASH_SQL,
      partitionTransforms: PARTITION_TRANSFORMS,
    },
    isTransient: (error) =>
      error instanceof CatalogError ? error.isTransient : error instanceof FalseNotFoundError || isTransient(error),
    async open(connection, records) {
      const [{ loadAvro }, { openDataset }] = await Promise.all([import('./format/avro.js'), import('./tables.js')]);
      // Loading it now reports a missing package before any rows are read.
      await loadAvro();
      return openDataset(stores, connection, records);
    },
  });
}
