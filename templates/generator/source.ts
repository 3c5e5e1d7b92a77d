import { resource, source, transformer } from 'millrace';
import type { HelpDeskApi, Reply, Ticket } from './api.js';

@source({ name: 'help_desk' })
export class HelpDesk {
  constructor(private readonly api: HelpDeskApi) {}

  /** Pages are pulled only as fast as they load. `reporter` becomes columns, and `labels` the table `tickets__labels`. */
  @resource({ writeDisposition: 'replace' })
  async *tickets(): AsyncGenerator<Ticket[]> {
    for (let page = 0; ; page++) {
      const { items, hasMore } = await this.api.tickets(page);
      yield items;
      if (!hasMore) return;
    }
  }

  /** Called for each ticket, four at a time. The replies are replaced together with the tickets. */
  @transformer({ from: 'tickets', concurrency: 4 })
  async *replies(ticket: Ticket): AsyncGenerator<Reply[]> {
    yield await this.api.replies(ticket.id);
  }
}
