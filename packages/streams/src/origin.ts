import type { Page, RowsPage } from '@millrace/core';
import type { UserPage } from './pages.js';

/** Carries column types and positions across user code that sees only arrays. */
export class Origin {
  #latest: RowsPage | undefined;

  async *watch(pages: AsyncIterable<UserPage> | Iterable<UserPage>): AsyncGenerator<UserPage> {
    for await (const page of pages) {
      if (page.kind === 'rows' && page.rows.length > 0) this.#latest = page;
      yield page;
    }
  }

  /** Gives a page that the code emitted the fields of the page that it read last, and the positions of the rows that it passed on. */
  label<Kind extends Page>(page: Kind): Kind {
    if (page.kind !== 'rows' || !this.#latest || page.fields) return page;
    const { fields, locate, rows: inputs } = this.#latest;
    const [first] = page.rows;
    if (page.locate || !locate || typeof first !== 'object' || !inputs.includes(first)) return { ...page, fields };
    const follow = (index: number): string => {
      const before = inputs.indexOf(page.rows[index]);
      return before < 0 ? `a row that .pipe() made near ${locate(inputs.indexOf(first))}` : locate(before);
    };
    return { ...page, fields, locate: follow };
  }

  async *labelAll(pages: AsyncIterable<Page>): AsyncGenerator<Page> {
    for await (const page of pages) yield this.label(page);
  }
}
