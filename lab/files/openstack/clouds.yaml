clouds:
  lab:
    region_name: RegionOne
    auth: {auth_url: "http://203.0.113.10:5000/v3", username: demo, password: demo, project_name: demo, user_domain_id: default, project_domain_id: default}
  lab-admin:
    region_name: RegionOne
    auth: {auth_url: "http://203.0.113.10:5000/v3", username: admin, password: admin, project_name: admin, user_domain_id: default, project_domain_id: default}
