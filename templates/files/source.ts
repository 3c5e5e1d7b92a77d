import { filesystem, readCsv, readJsonl, resource, source } from 'millrace';

@source({ name: 'shop' })
export class Shop {
  constructor(private readonly folder: string) {}

  /** Every file that matches goes into one table, `sales`. */
  @resource({ writeDisposition: 'replace' })
  sales() {
    return filesystem({ bucketUrl: this.folder, fileGlob: 'sales/**/*.csv' }).pipe(readCsv());
  }

  /** The object `price` becomes columns such as `price__amount`, and the list `tags` becomes the table `products__tags`. */
  @resource({ writeDisposition: 'replace' })
  products() {
    return filesystem({ bucketUrl: this.folder, fileGlob: 'products.jsonl' }).pipe(readJsonl());
  }
}
