import type { Page, RowsPage } from '@millrace/core';
import type { UserPage } from './pages.js';

/** Carries column types and positions across user code that sees only arrays. */
export class Provenance {
  #latest: RowsPage | undefined;

  /** Passes on the code's input, and remembers its latest page. */
  async *watch(pages: AsyncIterable<UserPage> | Iterable<UserPage>): AsyncGenerator<UserPage> {
    for await (const page of pages) {
      if (page.kind === 'rows' && page.rows.length > 0) this.#latest = page;
      yield page;
    }
  }

  /**
   * Labels a page that the code emitted. It gets the fields of the page that the code read last, and the rows that
   * were passed on get their positions.
   */
  label<Kind extends Page>(page: Kind): Kind {
    if (page.kind !== 'rows' || !this.#latest || page.fields) return page;
    const { fields, locate, rows: inputs } = this.#latest;
    if (page.locate || !locate) return { ...page, fields };
    const [first] = page.rows;
    const passesRowsOn = typeof first === 'object' && inputs.includes(first);
    if (!passesRowsOn) return { ...page, fields };
    const locateInput = (index: number): string => {
      const inputIndex = inputs.indexOf(page.rows[index]);
      return inputIndex < 0 ? `a row that .pipe() made near ${locate(inputs.indexOf(first))}` : locate(inputIndex);
    };
    return { ...page, fields, locate: locateInput };
  }

  async *labelAll(pages: AsyncIterable<Page>): AsyncGenerator<Page> {
    for await (const page of pages) yield this.label(page);
  }
}
