"""The pages of webhooks and their deliveries."""

import pytest
from playwright.sync_api import expect

from tests.app.dashboard.browsing import (
    MARKUP,
    assert_no_markup_was_parsed,
    button,
    region,
    sign_in,
)
from tests.support.receivers import answering
from tests.support.teams import new_member


@pytest.mark.slow
@pytest.mark.parametrize("site", ["closed"], indirect=True)
def test_a_disabled_webhook_is_enabled_and_its_delivery_sent_again(page, site, monkeypatch):
    admin, receiver = new_member(site, "admin"), site.receiver
    monkeypatch.setattr(receiver, "answer", answering(410))
    webhook = admin.client.create_webhook(f"{receiver.url}?token=secret", ["job.succeeded"])
    admin.client.submit(admin.small_spec(name=MARKUP))
    sign_in(page, admin.key.secret)

    page.get_by_role("link", name="Webhooks").press("Enter")
    expect(page.get_by_role("table", name="Webhooks")).to_contain_text("disabled")
    page.get_by_role("link", name=webhook.url).press("Enter")
    deliveries = region(page, "Deliveries")
    expect(deliveries).to_contain_text("410")
    expect(deliveries.get_by_role("link")).to_have_text(MARKUP)
    expect(button(page, "Send again")).to_have_count(0)
    deliveries.get_by_text("Body").press("Enter")

    receiver.answer = answering(204)
    button(page, "Enable").press("Enter")
    expect(button(page, "Send again")).to_be_visible()
    expect(deliveries.locator(".badge")).not_to_have_text("pending")
    (delivery,) = admin.client.deliveries(webhook.id)
    button(page, "Send again").press("Enter")

    expect(deliveries).to_contain_text(f"{len(delivery.tries) + 1} tries")
    assert [each.id for each in receiver.requests].count(delivery.id) == len(delivery.tries) + 1
    expect(deliveries.locator(".badge")).to_have_text("succeeded")
    expect(deliveries.locator("pre")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("secret")
    assert_no_markup_was_parsed(page)
    page.get_by_role("link", name="failed").click()
    expect(page.get_by_text("No delivery has the state failed.")).to_be_visible()
