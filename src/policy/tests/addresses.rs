use std::net::{Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;

use super::*;

#[test]
fn special_ranges_are_refused_up_to_their_edges() {
    let special = "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 100.100.100.200 \
        127.0.0.1 127.255.255.255 168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 \
        192.88.99.1 192.168.255.255 198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 239.255.255.255 \
        240.0.0.0 255.255.255.255 :: ::1 ::10.0.0.1 ::8.8.8.8 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::a9fe:a9fe \
        64:ff9b:1::1 100::1 100:0:0:1::1 2001::1 2001:1ff::1 2001:db8::1 2002:7f00:1:: 3fff::1 3fff:fff::1 5f00::1 \
        fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1 ff0e::1 2600::5efe:10.0.0.1 2600::200:5efe:127.0.0.1";
    for address in special.split_whitespace() {
        assert!(non_public(address.parse().unwrap()).is_some(), "{address}");
    }
    let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.0.1 \
        172.15.255.255 172.32.0.0 192.0.1.1 192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255 \
        ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2001:200::1 2001:db9::1 2003::1 2600::1 3fff:1000::1";
    for address in public.split_whitespace() {
        assert_eq!(non_public(address.parse().unwrap()), None, "{address}");
    }
}

#[test]
fn an_entry_opens_only_the_ranges_that_it_names() {
    let profile = profile(&[
        "host = 'a.test'; addresses = ['10.20.0.0/16', '::ffff:192.168.0.0/120', 'fd00::1', '0.0.0.0/8']",
        "host = 'a.test'; ports = [8443]",
        "deny host = '11.0.0.9'",
    ]);
    let check = |ask: &Ask, address: &str| {
        let entry = profile.decide(ask, now()).unwrap();
        profile.check_address(ask, entry, address.parse().unwrap(), now()).err().map(|no| no.reason.code())
    };
    let (named, unnamed) = (Ask::Request(request("a.test")), Ask::Request(request("a.test:8443")));
    for address in ["10.20.3.4", "::ffff:10.20.3.4", "192.168.0.7", "fd00::1", "11.0.0.1"] {
        assert_eq!(check(&named, address), None, "{address}");
    }
    for address in ["10.21.0.1", "127.0.0.1", "fd00::2", "64:ff9b::10.20.3.4", "0.0.0.0"] {
        assert_eq!(check(&named, address), Some("address_not_allowed"), "{address}");
    }
    assert_eq!(check(&unnamed, "10.20.3.4"), Some("address_not_allowed"));
    assert_eq!(check(&Ask::Lookup("a.test".parse().unwrap(), "A"), "10.20.3.4"), None);
    assert_eq!(check(&named, "11.0.0.9"), Some("host_denied"));
    assert_eq!(check(&named, "8.8.8.8"), Some("doh_blocked"));
}

proptest! {
    #![proptest_config(testing::seeded(3000))]

    #[test]
    fn no_ipv6_form_hides_a_non_public_ipv4_address(bits: u32) {
        let address = Ipv4Addr::from(bits);
        let is_special = non_public(address.into()).is_some();
        let by_std = address.is_private() || address.is_loopback() || address.is_link_local() || address.is_multicast();
        prop_assert!(is_special || !by_std);

        let with_prefix = |prefix: u128| non_public(Ipv6Addr::from(prefix | u128::from(bits)).into()).is_some();
        for prefix in [0xffff << 32, 0x64_ff9b << 96, 0x2600 << 112 | 0x5efe << 32] {
            prop_assert_eq!(with_prefix(prefix), is_special);
        }
        prop_assert!(with_prefix(0));
    }
}
